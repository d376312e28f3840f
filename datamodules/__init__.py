"""One LightningDataModule per data set, and the file readers behind them."""
