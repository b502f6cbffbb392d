"""Results as people read them: terminal tables, HTML and exports."""
