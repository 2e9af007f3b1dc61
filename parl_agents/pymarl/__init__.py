"""PyMARL's command line, settings, reports and weights, translated onto ours."""
