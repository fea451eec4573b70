"""Convert text files, workbooks, array files and DataFrames to Arrow. Only this package knows how cells are spelled."""
