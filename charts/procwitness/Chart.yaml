apiVersion: v2
name: procwitness
description: Finds out why processes on a node are stuck, and keeps the evidence
type: application
# `make image` sets both in the chart that it packs.
version: "0.0.0"
appVersion: "0.0.0"
