"""How Inductor runs our in-place operators. docs/architecture.md lists the steps in order."""
