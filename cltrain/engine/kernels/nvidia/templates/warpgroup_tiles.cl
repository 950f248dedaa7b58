{% import "whole_operands.cl" as operands with context %}
{% include "warpgroups.cl" %}
