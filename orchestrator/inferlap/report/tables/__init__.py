"""Builds the tables that the commands show, as `TextTable` values. Nothing here draws one."""
