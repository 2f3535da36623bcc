"""Run an exported policy in MuJoCo. Each format is translated to deploy.yaml's keys, which `setup.py` reads."""
