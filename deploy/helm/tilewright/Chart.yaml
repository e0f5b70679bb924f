apiVersion: v2
name: tilewright
description: The Tilewright service and its GPU runners, on an external PostgreSQL.
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
