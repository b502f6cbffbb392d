"""Builds the HTML report. Python decides what each chart shows; the page's script only draws and themes it."""
