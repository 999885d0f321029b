# What algo=file.py:Class chooses. The class's Settings hold the defaults of its own keys.
name: ???
