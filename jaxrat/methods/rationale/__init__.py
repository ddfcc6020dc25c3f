"""Select-then-predict methods: the predictor sees only the kept words."""
