apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        streamtap: sidecar
    spec:
      # A native sidecar is stopped only after vLLM has exited, so it cuts no stream that vLLM
      # would have finished, whatever the pod's grace period is.
      initContainers:
        - name: streamtap
          restartPolicy: Always
          image: streamtap:local
          args: [serve]
          # Variables instead of flags, since a patch can change one of them by name.
          env:
            - name: STREAMTAP_UPSTREAM
              value: http://127.0.0.1:8000
            - name: STREAMTAP_LISTEN
              value: 0.0.0.0:8400
            - name: STREAMTAP_ADMIN_LISTEN
              value: 0.0.0.0:8401
            - name: STREAMTAP_PROVIDER
              value: vllm
            - name: STREAMTAP_INSTANCE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: STREAMTAP_DIAGNOSTICS
              value: json
            - name: STREAMTAP_QUIET
              value: "true"
            # vLLM has exited by now, so a short drain cuts nothing, and leaves time to flush.
            - name: STREAMTAP_SHUTDOWN_DELAY
              value: 5s
            - name: STREAMTAP_DRAIN
              value: 15s
          ports:
            - name: streamtap
              containerPort: 8400
            - name: streamtap-admin
              containerPort: 8401
          readinessProbe:
            httpGet:
              path: /readyz
              port: 8401
            periodSeconds: 5
            timeoutSeconds: 3
          # Slow to give up, since a restart cuts every open stream.
          livenessProbe:
            httpGet:
              path: /healthz
              port: 8401
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: a throttled proxy delays tokens.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
