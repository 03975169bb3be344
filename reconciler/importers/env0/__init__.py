"""env0's custom flows and workflows."""
