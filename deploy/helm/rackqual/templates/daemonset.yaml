{{- $passive := .Values.passive }}
{{- $interval := int64 $passive.intervalSeconds }}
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
          command: [rackqual, watch]
          args:
            - --state=/var/lib/rackqual/watch
            - --node=$(NODE)
            - --interval={{ $interval }}s
            {{- if $passive.textfileDirectory }}
            - --format=prometheus
            - --output=/textfile/rackqual.prom
            {{- end }}
            {{- if $passive.plan }}
            - --plan=/etc/rackqual/passive.toml
            {{- end }}
            {{- range $passive.flags }}
            - {{ include "rackqual.argument" . }}
            {{- end }}
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # It sees every GPU, and reserves none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          readinessProbe:
            exec:
              # Kubernetes does not expand this variable in a probe.
              command:
                - sh
                - -c
                - exec rackqual hook npd --cached=/var/lib/rackqual/watch --node="$NODE" --max-age={{ add 600 (mul 2 $interval) }}s --timeout=20s
            periodSeconds: 30
            timeoutSeconds: 25
            failureThreshold: 1
          resources: {{ toJson $passive.resources }}
          volumeMounts:
            - {name: plans, mountPath: /etc/rackqual}
            - {name: state, mountPath: /var/lib/rackqual}
            {{- if $passive.textfileDirectory }}
            - {name: textfile, mountPath: /textfile}
            {{- end }}
      volumes:
        - name: plans
          configMap: {name: {{ include "rackqual.name" . }}-plans}
        - name: state
          hostPath: {path: {{ quote .Values.stateDirectory }}, type: DirectoryOrCreate}
        {{- with $passive.textfileDirectory }}
        - name: textfile
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
