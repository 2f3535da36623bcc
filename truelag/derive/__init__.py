"""Turn raw timestamps into streams: links, topics, motion capture, chains and a lab's timeline."""
