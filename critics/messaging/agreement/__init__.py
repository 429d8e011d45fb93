"""Bringing all agents to the mean of their values, by whichever protocol costs least."""

from marlpe.critics.messaging.agreement.choice import COSTS, TOLERANCE, average

__all__ = ["COSTS", "TOLERANCE", "average"]
