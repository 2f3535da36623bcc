"""ROS bags, with no ROS installed: MCAP, sqlite3 and ROS 1."""
