"""Trying decoding settings, judging what they write, and deploying one."""
