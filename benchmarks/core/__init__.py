"""The core's speed targets: beside the first release and the peers, as ratios from one run."""
