"""The mathematics of time series: cleaning, spectra, coupling and epochs."""
