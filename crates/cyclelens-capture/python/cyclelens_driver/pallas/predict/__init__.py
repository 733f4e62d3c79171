"""Writes down what cyclelens needs to predict a kernel. It knows no chip and no libtpu."""
