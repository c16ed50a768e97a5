"""Using a cluster that `ray up` started, from one's own machine and over ssh alone."""
