"""CART, a stage to a file. docs/algorithm.md explains it, and docs/architecture.md maps the files.

The way to a split's score: `fit.fit_trees`, `grower.grow_tree`, `splitter.find_best_split`,
`search.HistogramSearch.run`, `search.score_splits`, and the criterion's `score`.
"""
