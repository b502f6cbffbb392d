"""Shows results to people and to other programs.

`reading` turns a results folder into named cases. `tables` builds `table.TextTable` values from those, which
`terminal`, `exports` and `page` draw. `text` formats figures for all of them, and `progress` tells how far a run is.
"""
