FROM python:3.12-slim
WORKDIR /app
COPY pyproject.toml README.md ./
COPY src src
RUN pip install --no-cache-dir ".[server,console,postgres,otel]"
RUN useradd --uid 10001 --user-group sayso && install -d -o sayso -g sayso -m 700 /data
USER 10001
ENV SAYSO_HOME=/data
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/ready')"]
ENTRYPOINT ["sayso"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
