"""Scripts and Terraform modules in the graph: when each runs, what waits for approval, and what becomes of a result."""
