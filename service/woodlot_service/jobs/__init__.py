"""Jobs: the queue that workers take them from, and the routes that follow them."""
