"""An update on a CPU without Torch's overhead: the loss is recorded once, and replayed by compiled loops."""
