"""Works out each operator's shapes and work without running the model. The readers of all formats share this.

A reader turns its file into `nodes`, and gives each the rule for its kind of operator. `rules` has the parts that
rules are built from, and `shared` the rules that suit several formats. `deducer` applies the rules node by node, and
`assembly` turns the outcome into a `Graph`.
"""
