"""Task graphs, how work is cut into them, and the clusters that run them."""
