"""A study's results, tables and figures."""
