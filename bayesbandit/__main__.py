from bayesbandit.cli import app

app(prog_name="bayesbandit")
