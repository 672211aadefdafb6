"""`/v2`: the Open Inference Protocol over REST, with its binary tensor extension.

A model's name is its id or an alias, and its only version is its id. Each input tensor is one
column of the table.
"""
