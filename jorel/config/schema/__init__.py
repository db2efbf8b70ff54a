"""What a config file may say, as the models that check it."""
