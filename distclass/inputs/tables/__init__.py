"""Read tables and array files. docs/inputs.md says what is accepted.

`formats` picks a reader, which hands over `Columns` or `Numbers`. `reading` then finds the `roles` and the `features`.
"""
