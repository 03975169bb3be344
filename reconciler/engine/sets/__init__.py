"""From an EnvironmentSet to its Environments: list the items, stamp the template, and plan."""
