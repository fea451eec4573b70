"""The formats that distclass writes, and how an output is published."""
