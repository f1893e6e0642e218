apiVersion: v2
name: rackqual
description: Tests GPU nodes with a Job each, and watches their health with a DaemonSet
type: application
version: 0.1.0
appVersion: "0.1.0"
