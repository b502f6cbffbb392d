"""What runs inside a trial's process. A pass or a loop brings a `program.Program`, usually a `model.ModelProgram`."""
