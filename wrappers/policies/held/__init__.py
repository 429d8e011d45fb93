"""What a policy is or holds beyond its actions: torch modules, generators and memory."""
