"""The model graph, the guard, the sandbox, and the evaluation of one partition."""
