"""Read ROS bags without ROS: MCAP, sqlite3 and ROS 1."""
