"""Delay the manager-based tasks of mjlab and Isaac Lab. Everything in this package is private.

plan             chooses the channels and options for `delay_task`, and works out the ages that it prints
term_choice      chooses the terms that it delays
terms            holds a term's settings, makes its line, and delays an action term
command          delays what an action term, or a direct task, hands from processing an action to applying it
attributes       finds the arrays that such an object writes and reads
term_groups      delays observation terms, on one line for all with the same settings
mjlab_sampling   sends mjlab's observation terms at each physics step
"""
