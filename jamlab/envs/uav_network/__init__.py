"""Two UAV radar swarms and a relay, against two jammers."""
