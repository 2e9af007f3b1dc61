"""Exploring with a policy, and collecting experience with it. Agents and actors share this code,
so there is no Paddle here.
"""
