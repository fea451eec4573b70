"""Read tables. docs/inputs.md says what is accepted.

`opening` gives a `Table` of typed Arrow: Parquet, Feather and Delta where they lie, and all else through `conversion`.
`roles` and `features` choose its columns, and `reading` has tasks encode them.
"""
