"""Questions about a project's history and models that publish nothing."""
