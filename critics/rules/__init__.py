"""The equations of TD learning, and the terms in which a learner states its own."""
