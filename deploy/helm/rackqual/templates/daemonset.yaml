{{- $passive := .Values.passive }}
{{- if $passive.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "rackqual.name" . }}-passive
  labels: {{- include "rackqual.labels" (list . "passive") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rackqual.labels" (list . "passive") | nindent 6 }}
  # A faulty node's pod is never ready, and must not hold up the rest.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {{- include "rackqual.labels" (list . "passive") | nindent 8 }}
    spec:
      {{- include "rackqual.pod" . | nindent 6 }}
      nodeSelector: {{ toJson $passive.nodeSelector }}
      containers:
        - {{- include "rackqual.container" . | nindent 10 }}
          command: [sh, /etc/rackqual/watch.sh]
          args:
            - --check=node.health
            {{- if $passive.plan }}
            - --plan=/etc/rackqual/passive.toml
            {{- end }}
            {{- range $passive.flags }}
            - {{ include "rackqual.argument" . }}
            {{- end }}
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: INTERVAL, value: {{ int64 $passive.intervalSeconds | quote }}}
            # It sees every GPU, and reserves none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            {{- if $passive.textfileDirectory }}
            - {name: TEXTFILE, value: /textfile/rackqual.prom}
            {{- end }}
          readinessProbe:
            exec: {command: [test, -e, /tmp/healthy]}
          resources: {{ toJson $passive.resources }}
          volumeMounts:
            - {name: plans, mountPath: /etc/rackqual}
            {{- if $passive.textfileDirectory }}
            - {name: textfile, mountPath: /textfile}
            {{- end }}
      volumes:
        - name: plans
          configMap: {name: {{ include "rackqual.name" . }}-plans}
        {{- with $passive.textfileDirectory }}
        - name: textfile
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
