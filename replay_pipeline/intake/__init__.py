"""From files, databases and git to commits in a source's history."""
