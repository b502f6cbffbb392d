"""The results folder: the declarations of its tables, and the code that writes them durably and reads them."""
