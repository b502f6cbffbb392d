# With no levels, layers are fitted to the caches of the node that measures.
levels: []
