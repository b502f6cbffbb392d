"""What happens on a node. Trial processes import this package, so it loads nothing by itself."""
