"""Probe ROS 2 through the user's own rclpy."""
